# Where the roles and bindings are: files as `kubectl get -o yaml` prints them, each of which lands in `data` at its
# folder's path. One List may be beside the policy or in rbac/. More Lists, or single objects, go in a folder each
# under rbac/.
package kubernetes.loaded

objects contains item if some item in data.items

objects contains item if some item in data.rbac.items

objects contains item if some item in data.rbac[_].items

objects contains item if {
	some item in data.rbac
	item.metadata.name
}
