"""Speaking to Globus as a user. globus_sdk loads a class when it is first named, so none is named at import."""
