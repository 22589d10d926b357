"""The same work for each item of a list, with named branches and a merge."""

from goalgraph.patterns import for_each, parallel


def net(quantity: int, price: float, discount: float = 0.0) -> float:
    return quantity * price - discount


def postage(order: dict) -> float:
    return 0.0 if order["quantity"] >= 3 else 4.0


def bill(net: float, postage: float) -> float:
    return net + postage


orders = [{"quantity": 1, "price": 20}, {"quantity": 3, "price": 10, "discount": 5}]
result = for_each(parallel(net=net, postage=postage, merge=bill), merge=sum).run(orders)
print(result.answer)
print(result.stop_reason)
