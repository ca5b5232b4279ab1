def current_user() -> str:
    return "user-42"
