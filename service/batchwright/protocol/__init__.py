"""What the service and its workers say to each other, and the receipts that workers leave in a database."""
