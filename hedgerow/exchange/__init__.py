"""What a method may ask of the network, and how its questions and their answers travel."""
