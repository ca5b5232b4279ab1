"""libFuzzer targets for the extension's parsers."""
