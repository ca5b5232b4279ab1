def charge(request: object, idempotency_key: str) -> dict[str, str]:
    return {"id": "ch_" + idempotency_key}
