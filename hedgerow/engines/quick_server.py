"""The ServerApp as the launcher's bundle names it: the same app, without Flower's sleep over a reply in transit."""

from hedgerow import server_app
from hedgerow.engines import flower_private

flower_private.replace("pull_objects", flower_private.pull_objects_promptly)
app = server_app.app
