"""An application for gunicorn's --preload, which runs a goal while it is imported. /pay waits for a stop."""

import json
import os

import counterfoil
from cast import eur, guarded
from services import LIMIT

with guarded(id=f"{os.environ['RUN']}-start"), counterfoil.tool_call("warm-up", cost=eur(0)):
    pass


def application(environ, start_response):
    tool, said = environ["PATH_INFO"][1:], "ran"
    try:
        with guarded(id=f"{os.environ['RUN']}-{tool}"), counterfoil.tool_call(tool, cost=eur(0)) as call:
            call.sleep(LIMIT if tool == "pay" else 0)
    except counterfoil.Error as error:
        said = type(error).__name__
    start_response("200 OK", [("content-type", "application/json")])
    return [json.dumps([said, os.getpid()]).encode()]
