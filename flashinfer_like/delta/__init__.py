"""What the delta rules, GDN and KDA, have in common."""
