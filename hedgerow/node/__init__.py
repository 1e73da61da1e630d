"""A site's side of a run. Start with `handler`, which takes one message from admission to reply."""
