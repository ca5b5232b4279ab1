"""The suites in test/ and clients/conformance/ share these fixtures."""

pytest_plugins = ["harness.fixtures"]
