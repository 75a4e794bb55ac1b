package ntlm

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func unhex(s string) []byte { return must(hex.DecodeString(s)) }

func verify(c *Challenge, token []byte, password string) (*Session, error) {
	a, err := ParseAnswer(token)
	if err != nil {
		return nil, err
	}
	return c.Verify(a, Hash(password))
}

func answerWith(user, domain string, response, key []byte) []byte {
	m := newMessage(typeAuthenticate, authVersionAt)
	le.PutUint32(m[authFlagsAt:], uint32(wanted))
	m.addField(authUserAt, encodeText(user))
	m.addField(authDomainAt, encodeText(domain))
	m.addField(authNTAt, response)
	m.addField(authKeyAt, key)
	return m
}

func login(user, password string) (*Challenge, []byte, *Session) {
	c := must(NewChallenge(Negotiate(), "gateway.example"))
	token, s, err := (&Client{user, "Somewhere", Hash(password)}).Answer(c.Message(), "cifs/gateway")
	return c, must(token, err), s
}

// The values are those of MS-NLMP 4.2.4.
func TestSpecificationExample(t *testing.T) {
	hash := Hash("Password")
	if want := unhex("a4f49c406510bdcab6824ee7c30fd852"); !bytes.Equal(hash[:], want) {
		t.Errorf("NT hash %x, want %x", hash, want)
	}
	c := must(NewChallenge(Negotiate(), "Server"))
	copy(c.message[challengeNonceAt:], unhex("0123456789abcdef"))
	response := unhex("68cd0ab851e51c96aabc927bebef6a1c" + "0101000000000000" + "0000000000000000" + "aaaaaaaaaaaaaaaa" + "00000000")
	response = appendAttributes(response, []attribute{{avDomain, encodeText("Domain")}, {avComputer, encodeText("Server")}})
	token := answerWith("User", "Domain", append(response, 0, 0, 0, 0), unhex("c5dad2544fc9799094ce1ce90bc9d03e"))
	s, err := verify(c, token, "Password")
	if err != nil || !bytes.Equal(s.Key, bytes.Repeat([]byte{0x55}, 16)) {
		t.Fatalf("got %+v, %v", s, err)
	}

	// The example seals its text before it signs, which moves the key stream on.
	text, sealingKey := encodeText("Plaintext"), unhex("59f600973cc4960a25480a7c196e4c58")
	plainChecksum := crypt(sealingKey, s.signature(false, text)[4:12])
	if got, want := crypt(sealingKey, slices.Concat(text, plainChecksum))[len(text):], unhex("7fb38ec5c55d4976"); !bytes.Equal(got, want) {
		t.Errorf("checksum %x, want %x", got, want)
	}
}

func TestBothEndsAgree(t *testing.T) {
	for _, user := range []string{"render", "Jürgen", "Ирина", "ışık", "straße", "田中", "ნინო", "𐐨x"} {
		c, token, client := login(user, "pässword🔑")
		server, err := verify(c, token, "pässword🔑")
		if err != nil {
			t.Fatalf("%s: %v", user, err)
		}
		list := []byte("mechanisms")
		if !bytes.Equal(client.Key, server.Key) || !server.Protected ||
			!server.Verify(list, client.Sign(list)) || !client.Verify(list, server.Sign(list)) {
			t.Errorf("%s: the ends disagree", user)
		}
		if server.Verify(list, server.Sign(list)) {
			t.Errorf("%s: a reflected signature is accepted", user)
		}
	}
}

func TestEveryWayToCapitalise(t *testing.T) {
	for _, hashed := range []string{"ıŞıK", "IŞIK", "ışıK"} {
		c := must(NewChallenge(Negotiate(), "gateway"))
		blob := make([]byte, blobHeaderSize+4)
		proof := hmacMD5(responseKey(Hash("secret"), hashed, ""), c.message[challengeNonceAt:][:8], blob)
		if _, err := verify(c, answerWith("ışık", "ignored", append(proof, blob...), proof), "secret"); err != nil {
			t.Errorf("%s: %v", hashed, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	c, good, _ := login("render", "secret")
	_, replayed, _ := login("render", "secret")
	for _, bad := range []struct {
		token    []byte
		password string
		kind     error
		cause    string
	}{
		{good, "other", ErrRefused, "wrong password"},
		{replayed, "secret", ErrRefused, "wrong password"},
		{answerWith("", "", nil, nil), "", ErrRefused, "anonymous"},
		{answerWith("guest", "", nil, nil), "", ErrRefused, "no password"},
		{answerWith("render", "", make([]byte, 24), nil), "secret", ErrRefused, "NTLMv1"},
		{answerWith("render", "", make([]byte, 30), nil), "secret", ErrMalformed, "30 bytes"},
		{answerWith("render", "", bytes.Repeat([]byte{0xab}, 95), nil), "secret", ErrMalformed, "attribute"},
		{Negotiate(), "secret", ErrMalformed, "type 3"},
	} {
		if _, err := verify(c, bad.token, bad.password); !errors.Is(err, bad.kind) || !strings.Contains(err.Error(), bad.cause) {
			t.Errorf("got %v, want %q", err, bad.cause)
		}
	}
}

func TestNoByteOfALoginCanChange(t *testing.T) {
	c, token, _ := login("render", "secret")
	for _, m := range [][]byte{c.negotiate, c.message, token} {
		for i := range m {
			m[i] ^= 0x10
			if _, err := verify(c, token, "secret"); err == nil {
				t.Errorf("type %d accepted with byte %d changed", m[8], i)
			}
			m[i] ^= 0x10
		}
	}
	for n := range token {
		if _, err := verify(c, token[:n], "secret"); !errors.Is(err, ErrMalformed) {
			t.Errorf("cut to %d bytes: %v", n, err)
		}
	}
}

func TestClientRefusesAWeakServer(t *testing.T) {
	offer := must(NewChallenge(Negotiate(), "gateway")).message
	le.PutUint32(offer[challengeFlagsAt:], uint32(offer.flags(challengeFlagsAt)&^flagExtended))
	if _, _, err := new(Client).Answer(offer, ""); !errors.Is(err, ErrRefused) {
		t.Errorf("got %v", err)
	}
}

func FuzzMessages(f *testing.F) {
	c, token, _ := login("render", "secret")
	f.Add(Negotiate())
	f.Add(c.Message())
	f.Add(token)
	f.Fuzz(func(t *testing.T, token []byte) {
		if _, err := verify(c, token, "another"); err == nil {
			t.Fatal("accepted without the password")
		}
		if next, err := NewChallenge(token, "gateway"); err == nil {
			token = next.Message()
		}
		if answer, _, err := (&Client{User: "render"}).Answer(token, "cifs/gateway"); err == nil {
			if _, err := ParseAnswer(answer); err != nil {
				t.Fatalf("the client's own answer does not parse: %v", err)
			}
		}
	})
}
