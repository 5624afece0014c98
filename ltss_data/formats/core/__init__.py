"""What the formats share: the base class, layouts, and the rules for names, folders and links."""
