from importlib import import_module

from django.urls import path

views = import_module("shop.views")
urlpatterns = [path(name, getattr(views, name)) for name in ("pay", "pay_by_card", "stripe_event")]
