"""The server's side of a run. It knows no method: it checks what the sites ask for, and plays it out."""
