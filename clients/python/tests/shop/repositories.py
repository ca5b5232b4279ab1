"""Each function has a transaction of its own."""

from sqlalchemy import update

from database import Order, Session, Stock, engine


def take_from_stock(product: str) -> bool:
    with engine.begin() as connection:
        return connection.execute(update(Stock).where(Stock.product == product, Stock.left > 0)
                                  .values(left=Stock.left - 1)).rowcount == 1


def add_order(customer: str, product: str, reference: str) -> Order:
    with Session() as session:
        session.add(order := Order(customer=customer, product=product, reference=reference))
        session.commit()
        return order
