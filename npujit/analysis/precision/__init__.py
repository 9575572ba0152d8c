"""The precision report, and the search for a policy that meets a tolerance."""
