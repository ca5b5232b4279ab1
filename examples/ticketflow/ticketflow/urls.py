from django.urls import include, path, re_path

from . import events, payments, reservations, webhooks

api = [
    path("events/", events.Catalogue.as_view()),
    path("events/<int:pk>/", events.EventDetail.as_view()),
    path("reservations/", reservations.Reservations.as_view()),
    path("reservations/<int:pk>/", reservations.ReservationDetail.as_view()),
    path("reservations/<int:pk>/payments/", payments.Payments.as_view()),
]

urlpatterns = [
    re_path(r"^api/(?P<version>v[0-9]+)/", include(api)),
    path("webhooks/gateway/", webhooks.gateway),
]
