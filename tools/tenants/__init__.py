"""Several clients on one device, under each way of sharing it. docs/tenants.md is the manual.

A `mix` says who the tenants are, and `sharing` which columns each is to get. Their `clients` then
run as processes in a `trial`, whose `figures` come from trace events and are drawn by `picture`.
"""
