import repositories
from database import Order


class SoldOut(Exception):
    pass


def place_order(customer: str, product: str, reference: str) -> Order:
    if not repositories.take_from_stock(product):
        raise SoldOut
    return repositories.add_order(customer, product, reference)
