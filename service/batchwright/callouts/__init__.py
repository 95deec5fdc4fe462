"""What every HTTP call from a job has in common, whether it goes through `ctx.http` or `ctx.salesforce`."""
