"""The faces: HTTP API, dashboard, command line, file import and simulator."""
