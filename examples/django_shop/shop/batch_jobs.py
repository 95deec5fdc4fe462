from batchwright import Batchable
from shop.models import Customer, Order


class Reprice(Batchable):
    """Raise the price of every open order."""

    cents: int = 1

    def start(self, ctx):
        return Order.objects.filter(status="open").select_related("customer")

    def execute(self, ctx, orders):
        for order in orders:
            order.cents += self.cents
            order.save()


class AddOrders(Batchable):
    """Fill the shop with sample orders."""

    count: int = 1_000

    def start(self, ctx):
        return range(self.count)

    def execute(self, ctx, numbers):
        customer = Customer.objects.create(name=f"Customer {numbers[0]}")
        Order.objects.bulk_create(Order(customer=customer, details={"number": n, "tags": []}) for n in numbers)
