"""Lists its namespace's Services with the official Python client, and reports each outcome to the lab."""

import signal
import sys
import threading
import time
import urllib.request

import urllib3
from kubernetes import client, config

lab, namespace = sys.argv[1:]


def call(api):
    try:
        api.list_namespaced_service(namespace, _request_timeout=5)
    except client.ApiException as error:
        print(error.status, error.reason, flush=True)
        return "rejected" if error.status == 401 else "failed"
    except urllib3.exceptions.HTTPError as error:
        print(error, flush=True)
        return "failed"
    return "accepted"


def report(outcome):
    """Keep trying, because a lost rejection would make a test pass."""
    while True:
        try:
            urllib.request.urlopen(f"{lab}/report/python/{outcome}", data=b"").close()
        except OSError:
            time.sleep(0.1)
        else:
            return


stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
config.load_incluster_config()
core = client.CoreV1Api()
while not stopping.wait(1):
    report(call(core))
