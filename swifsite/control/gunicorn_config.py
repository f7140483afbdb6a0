"""gunicorn's configuration module. Without one, it would run any gunicorn.conf.py in the working directory."""
