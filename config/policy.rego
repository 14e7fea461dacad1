# A sample: edit it while regogate runs. A real policy would verify a signed token, with io.jwt.decode_verify.
package istio.authz

import input.attributes.request.http

users := {
	"Bearer alice-token": {"name": "alice", "role": "reader"},
	"Bearer bob-token": {"name": "bob", "role": "writer"},
}

methods := {
	"reader": {"GET"},
	"writer": {"GET", "POST", "DELETE"},
}

user := users[http.headers.authorization]

permitted if {
	input.parsed_path[0] == "orders"
	http.method in methods[user.role]
}

default allow := {
	"allowed": false,
	"http_status": 401,
	"headers": {"www-authenticate": "Bearer"},
	"body": "sign in first",
}

# A TCP connection has no request, so a rule for one names its port. This one is Redis's.
permitted_connection if {
	not input.attributes.request
	input.attributes.destination.address.socketAddress.portValue == 6379
}

allow := {"allowed": true, "headers": {"x-user": user.name}} if {
	permitted
} else := true if {
	permitted_connection
} else := {"allowed": false, "http_status": 403, "body": "your role may not do that"} if {
	user
}
