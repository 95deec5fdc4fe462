import uuid

from django.db import models
from django.db.models.signals import post_save
from django.dispatch import receiver
from django.utils import timezone


class Customer(models.Model):
    name = models.CharField(max_length=100)
    discount = models.DecimalField(max_digits=4, decimal_places=2, default=0)


class Order(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
    status = models.CharField(max_length=10, default="open")
    cents = models.IntegerField(default=100)
    details = models.JSONField(default=dict)
    placed_at = models.DateTimeField(default=timezone.now)


class PriceChange(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="changes")
    cents = models.IntegerField()


@receiver(post_save, sender=Order)
def record_price(instance, created, **_):
    if not created:
        PriceChange.objects.create(order=instance, cents=instance.cents)
