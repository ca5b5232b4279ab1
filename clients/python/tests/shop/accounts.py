from fastapi import Header


def current_user(x_user: str = Header()) -> str:
    """The proxy in front of the shop has authenticated the caller."""
    return f"user-{x_user}"
