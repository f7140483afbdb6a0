"""How the client talks to the server: finding it, signing in, repeating lost requests, and HTTP itself."""
