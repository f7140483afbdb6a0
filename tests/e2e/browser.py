QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
