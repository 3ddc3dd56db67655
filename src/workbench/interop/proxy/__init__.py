"""The loopback proxy of `workbench record`, which traces any program or answers it from a trace."""
