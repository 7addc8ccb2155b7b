"""Forward passes for the hosts' other modules that read nothing back from the device."""
