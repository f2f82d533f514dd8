"""Gets every record to the processor, whatever the application samples and however it ends."""
