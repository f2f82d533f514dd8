"""A shipping-exception agent on the real provider SDKs, against a simulated provider on this machine."""
