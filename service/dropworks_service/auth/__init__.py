"""Who a caller is: tokens, browsers' sessions and login links."""
