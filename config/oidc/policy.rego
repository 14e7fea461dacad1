# Lets in requests with a bearer token from the OpenID Connect provider in data.yaml.
package istio.authz

default allow := {"allowed": false, "http_status": 401, "headers": {"www-authenticate": "Bearer"}}

allow := {"allowed": true, "headers": {"x-user": claims.sub}} if {
	is_string(claims.sub)
} else := {"allowed": false, "http_status": 503} if {
	# The token may be good, so the client should try again and not sign in again.
	token_header
	not key_set
}

token := parts[1] if {
	parts := split(input.attributes.request.http.headers.authorization, " ")
	count(parts) == 2
	lower(parts[0]) == "bearer"
}

token_header := io.jwt.decode(token)[0]

claims := payload if {
	token_header.alg in {"RS256", "PS256", "ES256", "EdDSA"}
	[valid, _, payload] := io.jwt.decode_verify(token, {
		"cert": key_set,
		"iss": data.oidc.issuer,
		"aud": data.oidc.audience,
	})
	valid

	# decode_verify checks `exp` only if the token has one.
	is_number(payload.exp)
}

# The keys are kept for five minutes. A token that names another key may come from a rotation, so it is checked
# against a second copy that is kept for ten seconds: made-up key names cannot flood a working provider.
key_set := response.raw_body if {
	response := fetch(keys_url, 300)
	has_token_key(response.body.keys)
} else := response.raw_body if {
	response := fetch(keys_url, 10)
	is_array(response.body.keys)
}

has_token_key(_) if not token_header.kid

has_token_key(keys) if {
	some key in keys
	key.kid == token_header.kid
}

keys_url := discovery.jwks_uri if {
	discovery := fetch(concat("", [trim_suffix(data.oidc.issuer, "/"), "/.well-known/openid-configuration"]), 300).body
	discovery.issuer == data.oidc.issuer
}

fetch(url, seconds) := response if {
	response := http.send({
		"method": "GET",
		"url": url,
		"timeout": "2s",
		"force_json_decode": true,
		"force_cache": true,
		"force_cache_duration_seconds": seconds,
	})
	response.status_code == 200
}
