"""Salesforce as a source of records and a target of writes: the REST client, SOQL, and `ctx.salesforce`."""
