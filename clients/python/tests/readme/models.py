from django.db import models


class Payment(models.Model):
    amount = models.BigIntegerField()
    charge = models.TextField()


class Attempt(models.Model):
    user = models.TextField()
