#!/usr/bin/env python
from swifsite.__main__ import main

if __name__ == "__main__":
    main()
