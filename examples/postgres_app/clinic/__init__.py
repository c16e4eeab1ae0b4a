"""The booking assistant of a dental clinic."""
