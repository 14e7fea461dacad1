"""The JWT and crypto builtins give the real OPA's answers."""

import itertools
import json

import pytest
from builtin_calls import assert_same
from credentials import (
    CA,
    DER,
    PEM,
    alternative,
    b64,
    digest_for,
    hs256,
    issue,
    jwk,
    names,
    private_pem,
    public_pem,
    section,
    signer,
    token,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, x25519
from cryptography.x509.oid import AuthorityInformationAccessOID as Access
from cryptography.x509.oid import ExtendedKeyUsageOID as Purpose

RSA = rsa.generate_private_key(65537, 2048)
KEYS = {f"{kind}{bits}": RSA for kind in ("RS", "PS") for bits in (256, 384, 512)} | {
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "ES512": ec.generate_private_key(ec.SECP521R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
KINDS = [KEYS[alg] for alg in ("RS256", "ES256", "ES384", "ES512", "EdDSA")]


def signatures():
    other = rsa.generate_private_key(65537, 2048)
    for alg, key in KEYS.items():
        public = jwk(alg, key.public_key())
        sets = [
            [public],
            [jwk("RS256", other.public_key(), kid="a"), public | {"kid": "b"}],
            [jwk("RS256", other.public_key(), kid="b", use="enc", alg="RSA-OAEP"), public | {"alg": alg}],
            [public | {"alg": "RS384", "kid": "b"}],
            [public | {"use": "enc"}],
            [],
        ]
        pem = public_pem(key)
        certs = [pem, pem.replace("\n", "\r\n"), pem + "\n", f"note\n{pem}", pem.strip(), issue("x", key=key).pem]
        certs += [json.dumps(public), json.dumps(jwk(alg, key)), private_pem(key), public_pem(other), "", "{}", "[]"]
        certs += [json.dumps({"keys": keys}) for keys in sets]
        for kid, cert in itertools.product([{}, {"kid": "a"}, {"kid": "b"}], certs):
            signed = token({"alg": alg} | kid, {"sub": "x"}, signer(alg, key))
            yield "io.jwt.decode_verify", signed, {"cert": cert}
            yield f"io.jwt.verify_{alg.lower()}", signed, cert
        for name in [*KEYS, "none", "HS256"]:
            mislabelled = token({"alg": name}, {}, signer(alg, key))
            yield f"io.jwt.verify_{alg.lower()}", mislabelled, pem
            yield "io.jwt.decode_verify", mislabelled, {"cert": pem}
        for cert in (pem, json.dumps(public)):
            yield "io.jwt.decode_verify", token({"alg": "HS256"}, {}, hs256(cert)), {"cert": cert}
            yield "io.jwt.decode_verify", token({"alg": "none"}, {}, lambda _: b""), {"cert": cert}
    for salt in (0, 20, padding.PSS.MAX_LENGTH):
        scheme = padding.PSS(padding.MGF1(hashes.SHA256()), salt)
        signed = token({"alg": "PS256"}, {}, lambda message, scheme=scheme: RSA.sign(message, scheme, hashes.SHA256()))
        yield "io.jwt.verify_ps256", signed, public_pem(RSA)
        yield "io.jwt.verify_ps256", signed.replace(".e30.", ".e3E."), public_pem(RSA)
        yield "io.jwt.verify_ps384", signed, public_pem(RSA)
        yield "io.jwt.decode_verify", signed, {"cert": public_pem(RSA)}


def claims():
    sign, alg = hs256("s"), {"alg": "HS256"}
    payloads = [{}, {"iss": "i"}, {"aud": "a"}, {"aud": ["b", 1, "a"]}, {"aud": []}, {"aud": ""}, {"aud": None}, []]
    payloads += [{claim: time} for claim in ("exp", "nbf") for time in (99, 100, 100.5, 101, 10**30, "100", None)]
    constraints = [{}, {"iss": "i"}, {"iss": ""}, {"aud": "a"}, {"alg": "HS256"}, {"alg": "HS512"}, {"time": -1}]
    constraints += [{"aud": ["a"]}, {"leeway": 1}, {"cert": public_pem(RSA)}, {"secret": ""}, {"secret": "t"}]
    for payload, wanted in itertools.product(payloads, constraints):
        yield "io.jwt.decode_verify", token(alg, payload, sign), {"secret": "s", "time": 100 * 10**9} | wanted
    headers = [{"kid": 1}, {"typ": 1}, {"enc": "x"}, {"alg": ""}, {"alg": "hs256"}, {"x": 1, "crit": ["x"]}]
    headers += [{"crit": crit} for crit in ([], ["x"], ["alg"], "x", [1], ["x", 1])]
    good = token(alg, {"n": 2**70, "text": "é<"}, sign)
    tokens = [token(alg | header, {}, sign) for header in headers]
    tokens += [
        token(alg | {"cty": cty}, inner.encode(), sign)
        for cty in ("JWT", "jwt")
        for inner in (good, f'"{good}"', good[:-3])
    ]
    tokens += [
        good,
        good + "=",
        good + "==",
        good + ".",
        good + "\n",
        good[:-1],
        f" {good}",
        "",
        "..",
        f"{section(alg)}.e30.",
    ]
    tokens += [token(alg, text, sign) for text in (b"{", b"{} {}", b'{"a":1,"a":2}', b" {} ", b"")]
    for text in tokens:
        yield "io.jwt.decode", text
        yield "io.jwt.decode_verify", text, {"secret": "s"}
        yield "io.jwt.verify_hs256", text, "s"


def signing():
    secret = {"kty": "oct", "k": "c2VjcmV0"}
    keys = [
        secret,
        {"keys": [secret]},
        {"kty": "oct"},
        jwk("RS256", RSA),
        jwk("RS256", RSA.public_key()),
        jwk("EdDSA", KEYS["EdDSA"]),
    ]
    for alg, key in itertools.product(["HS256", "HS384", "HS512", "RS256", "RS512", "EdDSA", "none"], keys):
        if alg.startswith("HS") and key.get("kty") == "OKP":
            continue  # OPA takes the private key for a secret, and regogate halts.
        yield "io.jwt.encode_sign", {"alg": alg}, {"z": "<&>\u2028é\b", "a": [1.5, None]}, key
        for header, payload in itertools.product([{}, {"typ": "JWT"}, {"typ": "text"}], ["{ }", "text", ""]):
            yield "io.jwt.encode_sign_raw", json.dumps({"alg": alg} | header), payload, json.dumps(key)
    for text in ("", "é", "x" * 200):
        yield from ((f"crypto.{name}", text) for name in ("md5", "sha1", "sha256"))
        yield from ((f"crypto.hmac.{name}", "é", text) for name in ("md5", "sha1", "sha256", "sha512", "equal"))


def parsing():
    uris = [
        "spiffe://td/ns/a/sa/b",
        "HTTPS://u:p@H:1/a%2Fb%20c?q#f%41",
        "urn:a:b",
        "file:/x",
        "x://h?",
        "x://[::1]:2/a(b)",
        "//h/p",
    ]
    place = names("uri:http://localhost/ca")
    identifier = x509.ObjectIdentifier("2.999.3.4")
    extensions = [
        alternative(
            "a.example", "*.b.example", "mail:a@b.example", "ip:10.0.0.1", "ip:fe80::1", *(f"uri:{uri}" for uri in uris)
        ),
        x509.BasicConstraints(True, 0),
        x509.KeyUsage(True, False, True, False, True, True, False, False, True),
        x509.ExtendedKeyUsage([Purpose.CLIENT_AUTH, identifier, Purpose.SERVER_AUTH]),
        x509.NameConstraints(names("a.example", "ip:10.0.0.0/8", "uri:td"), names("mail:b.example", "ip:fe80::/16")),
        x509.SubjectKeyIdentifier(b"id"),
        x509.AuthorityKeyIdentifier(b"ca", None, None),
        x509.CRLDistributionPoints([x509.DistributionPoint(place, None, None, None)]),
        x509.AuthorityInformationAccess(
            [x509.AccessDescription(kind, place[0]) for kind in (Access.OCSP, Access.CA_ISSUERS)]
        ),
        x509.CertificatePolicies([x509.PolicyInformation(identifier, ["http://localhost/cps"])]),
        x509.PolicyConstraints(0, 3),
        x509.InhibitAnyPolicy(0),
        x509.OCSPNoCheck(),
        x509.UnrecognizedExtension(identifier, b"\x05\x00"),
    ]
    subject = x509.Name.from_rfc4514_string("CN=b,CN=é,OU=1+OU=2,O=o,L=l,ST=s,STREET=t,C=NO,DC=d,2.5.4.5=7,2.5.4.17=9")
    issued = [issue(subject, None, *extensions, key=key) for key in KINDS]
    issued += [issue("x", critical=[extension]) for extension in extensions]
    issued += [
        issue("x", key=RSA, days=(-1, 20000), rsa_padding=padding.PSS(padding.MGF1(hashes.SHA256()), salt))
        for salt in (20, 32)
    ]
    pem, der = issued[1].pem, issued[1].certificate.public_bytes(DER)
    texts = [
        b64(pem),
        b64(der),
        b64(der * 2),
        b64(der[:-1]),
        pem + "text\n" + pem,
        pem.replace("\n", "\r\n"),
        f" {pem}",
    ]
    texts += ["", "-----BEGIN", pem + private_pem(RSA), pem.replace("\n", " "), b64(pem) + "\n"]
    yield from (("crypto.x509.parse_certificates", text) for text in texts + [each.pem for each in issued])
    for key, each in zip(KINDS, issued, strict=False):
        for added in ([], extensions[:4]):
            builder = x509.CertificateSigningRequestBuilder().subject_name(subject)
            builder = builder.add_attribute(x509.oid.AttributeOID.CHALLENGE_PASSWORD, b"word")
            for extension in added:
                builder = builder.add_extension(extension, critical=extension == extensions[1])
            request = builder.sign(key, digest_for(key))
            forms = [request.public_bytes(PEM).decode(), b64(request.public_bytes(PEM)), b64(request.public_bytes(DER))]
            yield from (("crypto.x509.parse_certificate_request", text) for text in [*forms, b64(pem)])
        for certificate, private in itertools.product(
            [each.pem + pem, b64(each.pem), b64(der)], [private_pem(key), b64(private_pem(key)), ""]
        ):
            yield "crypto.x509.parse_keypair", certificate, private
    pems = [private_pem(key) for key in [*KINDS, x25519.X25519PrivateKey.generate()]]
    pems += [private_pem(key, serialization.PrivateFormat.TraditionalOpenSSL) for key in KINDS[:4]]
    for text in [*pems, pem + "".join(pems), b64(pems[0]), pem, "", "text", pems[0].replace("PRIVATE", "RSA PRIVATE")]:
        yield "crypto.parse_private_keys", text
        yield "crypto.x509.parse_rsa_private_key", text


def chains():
    client = x509.ExtendedKeyUsage([Purpose.CLIENT_AUTH])
    unknown = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3.4"), b"\x05\x00")
    signs_only = x509.KeyUsage(True, *[False] * 8)
    variants = [{"key": key} for key in KINDS] + [{"days": (-9, -1)}, {"days": (1, 9)}, {"critical": [unknown]}]
    variants += [{"critical": [extension]} for extension in (client, signs_only)]
    found = []
    for variant, level in itertools.product(variants, range(3)):
        options = [variant if level == position else {} for position in range(3)]
        root = issue("root", None, CA, **options[0])
        middle = issue("middle", root, CA, **options[1])
        found.append([root, middle, issue("leaf", middle, alternative("uri:spiffe://td/a"), **options[2])])
    for top, below in itertools.product(
        [[], [CA], [x509.BasicConstraints(False, None)], [x509.BasicConstraints(True, 0)]], repeat=2
    ):
        root = issue("root", None, *top)
        middle = issue("middle", root, *below)
        found += [[root, middle, issue("leaf", middle)], [root, middle], [root, root]]
    root = issue("root", None, CA)
    upper = issue("upper", root, CA)
    lower = issue("lower", upper, CA)
    leaf = issue("leaf", lower, alternative("a.example", "*.b.example", "ip:10.0.0.1"))
    found += [
        *itertools.permutations([root, upper, lower, leaf]),
        [root],
        [root, leaf],
        [issue("root", None, CA), upper],
    ]
    limits = [
        "a.example",
        ".a.example",
        "x.a.example",
        "ip:10.0.0.0/8",
        "uri:td",
        "uri:.td",
        "mail:a.example",
        "mail:u@a.example",
    ]
    held = ["A.example", "x.a.example", "xa.example", "*.a.example", "ip:10.0.0.1", "ip:11.0.0.1", "ip:fe80::1"]
    held += ["uri:spiffe://td/a", "uri:spiffe://x.td:1/a", "uri:urn:a", "mail:u@a.example", "mail:v@x.a.example"]
    for limit in limits:
        for constraints in (x509.NameConstraints(names(limit), None), x509.NameConstraints(None, names(limit))):
            limited = issue("root", None, CA, constraints)
            found += [[limited, issue("leaf", limited, alternative(name))] for name in held]
    for chain in found:
        yield "crypto.x509.parse_and_verify_certificates", "".join(link.pem for link in chain)
    options = [
        {"DNSName": name}
        for name in (
            "A.example.",
            "x.b.example",
            "b.example",
            "x.y.b.example",
            "*.b.example",
            "leaf",
            "10.0.0.1",
            "[10.0.0.1]",
            1,
        )
    ]
    options += [
        {"KeyUsages": usages}
        for usages in ([], ["KeyUsageClientAuth"], ["KeyUsageAny"], ["KeyUsageCodeSigning", 1], ["x"], "x")
    ]
    options += [{}, {"CurrentTime": 0}, {"CurrentTime": "0"}, {"MaxConstraintComparisons": 1}, {"x": 1}]
    texts = [root.pem + upper.pem + lower.pem + leaf.pem, root.pem + issue("leaf", root, client).pem, "text!"]
    for text, option in itertools.product(texts, options):
        yield "crypto.x509.parse_and_verify_certificates_with_options", text, option


@pytest.mark.parametrize("calls", [signatures, claims, signing, parsing, chains])
def test_tokens_and_certificates(calls, regogate, tmp_path):
    assert_same(calls(), regogate, tmp_path)
