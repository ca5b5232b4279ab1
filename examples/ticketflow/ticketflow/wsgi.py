import importlib
import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ticketflow.settings")
application = get_wsgi_application()

# With --preload, gunicorn loads the views here once, and not in each worker's first request.
importlib.import_module("ticketflow.urls")
