# The identity provider, exactly as its tokens name it in `iss`, and the `aud` that this service goes by.
oidc:
  issuer: https://id.example.com
  audience: orders
