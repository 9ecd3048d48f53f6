"""AMD XDNA: the firmware behind the mailboxes, and the tile array that it shares out."""
