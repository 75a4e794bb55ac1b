package kerberos

import (
	"slices"
	"sync"
	"time"

	"github.com/oiweiwei/gokrb5.fork/v9/iana/flags"
	"github.com/oiweiwei/gokrb5.fork/v9/iana/keyusage"
	"github.com/oiweiwei/gokrb5.fork/v9/keytab"
	"github.com/oiweiwei/gokrb5.fork/v9/messages"
	"github.com/oiweiwei/gokrb5.fork/v9/types"
)

// Service accepts tickets. It is safe for concurrent use.
type Service struct {
	keytab  string
	keys    keyring
	kdcs    *directory
	replays *replayCache

	mu       sync.Mutex
	accounts map[principal]*Account // the service's own, for delegation
}

// NewService reads a keytab and a krb5.conf, whose path may be empty. If the service replaces
// another, logins that the other accepted still count as replays.
func NewService(keytab, config string, previous *Service) (*Service, error) {
	keys, err := loadKeytab(keytab)
	if err != nil {
		return nil, err
	}
	kdcs, err := loadDirectory(config)
	if err != nil {
		return nil, err
	}
	s := &Service{keytab: keytab, keys: keys, kdcs: kdcs, replays: new(replayCache), accounts: map[principal]*Account{}}
	if previous != nil {
		s.replays = previous.replays
	}
	return s, nil
}

// User is whom a ticket vouches for.
type User struct {
	Name    string   // name@REALM
	SID     string   // empty without a PAC
	Groups  []string // SIDs
	Expires time.Time
}

// Login is an accepted ticket.
type Login struct {
	User
	Session *Session
	Reply   []byte  // the AP-REP, if the client asked for one
	Proxy   *Client // acts as the user towards other services
}

// Accept checks an AP-REQ (RFC 4120 3.2.3). Once the ticket has been read, the login names its
// user even if it comes with an error.
func (s *Service) Accept(token []byte) (login Login, err error) {
	defer contain(&err)
	var request messages.APReq
	if request.Unmarshal(slices.Clone(token)) != nil {
		return login, malformed("not an AP-REQ")
	}
	// The library would fill the decrypted part from the wire, if a client sent one.
	request.Ticket.DecryptedEncPart = messages.EncTicketPart{}
	ticket, key, err := s.keys.open(request.Ticket)
	if err != nil {
		return login, err
	}
	login.User = User{Name: ticket.CName.PrincipalNameString() + "@" + ticket.CRealm, Expires: ticket.EndTime}

	var proof types.Authenticator
	now := time.Now()
	if !slices.Contains(ciphers, ticket.Key.KeyType) ||
		!unseal(&proof, request.EncryptedAuthenticator, ticket.Key, keyusage.AP_REQ_AUTHENTICATOR) {
		return login, refusal("the client does not hold the ticket's key")
	}
	if err := checkTicket(&ticket, &proof, now); err != nil {
		return login, err
	}
	if err := login.applyPAC(&ticket, key.Key); err != nil {
		return login, err
	}
	if err := s.replays.admit(request.EncryptedAuthenticator.Cipher, now); err != nil {
		return login, err
	}

	login.Proxy = newClient(s.account(key), &evidence{
		name: login.Name, ticket: request.Ticket, expires: ticket.EndTime, forwardable: ticket.Flags.At(flags.Forwardable) == 1,
	})
	login.Session = &Session{key: ticket.Key, sequence: uint32(proof.SeqNumber)}
	if len(proof.SubKey.KeyValue) > 0 {
		login.Session.key = proof.SubKey
	}
	if request.APOptions.At(flags.APOptionMutualRequired) == 1 {
		login.Reply, err = reply(login.Session, &proof, ticket.Key)
	}
	return login, err
}

func checkTicket(ticket *messages.EncTicketPart, proof *types.Authenticator, now time.Time) error {
	switch skew := proof.CTime.Sub(now); {
	case !proof.CName.Equal(ticket.CName) || proof.CRealm != ticket.CRealm:
		return refusal("the client claims to be someone other than the ticket's owner")
	case ticket.CName.PrincipalNameString() == "WELLKNOWN/ANONYMOUS":
		return refusal("anonymous logins are not accepted")
	case skew.Abs() > MaxSkew:
		return refusal("the client's clock differs from the gateway's by %v", skew.Round(time.Second))
	case ticket.Flags.At(flags.Invalid) == 1 || ticket.StartTime.After(now.Add(MaxSkew)):
		return refusal("the ticket is not valid yet")
	case !now.Before(ticket.EndTime): // with no allowance: the session would expire as it began
		return refusal("the ticket expired at %s", ticket.EndTime.Format(time.RFC3339))
	case len(proof.SubKey.KeyValue) > 0 && !slices.Contains(ciphers, proof.SubKey.KeyType):
		return refusal("the client proposes a key of cipher %d", proof.SubKey.KeyType)
	}
	return nil
}

// reply builds the AP-REP. As Windows does, it replaces an AES key by one of the server's
// choosing, so that no recording of a session is good for a second.
func reply(session *Session, proof *types.Authenticator, ticketKey types.EncryptionKey) ([]byte, error) {
	session.sequence = uint32(nonce())
	part := messages.EncAPRepPart{CTime: proof.CTime, Cusec: proof.Cusec, SequenceNumber: int64(session.sequence)}
	if isAES(session.key.KeyType) {
		var err error
		if part.Subkey, err = freshKey(session.key.KeyType); err != nil {
			return nil, err
		}
		session.key, session.serverKey = part.Subkey, true
	}
	message, err := messages.NewAPRep(ticketKey, part)
	if err != nil {
		return nil, err
	}
	return message.Marshal()
}

func (s *Service) account(key keytab.Entry) *Account {
	who := s.keys.accountOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accounts[who] == nil {
		s.accounts[who] = &Account{who: who, kdcs: s.kdcs, keytab: s.keytab, keys: s.keys}
	}
	return s.accounts[who]
}
