"""What a site does, written from that site's point of view."""
