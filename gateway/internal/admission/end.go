package admission

import (
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// EndReason says why a container ended. It is the status of a sandbox's outcome.
type EndReason string

// The reasons for which a container ends.
const (
	EndDeleted EndReason = "deleted"
	EndExpired EndReason = "expired"
	EndIdle    EndReason = "idle"
	EndRevoked EndReason = "revoked"
	EndDied    EndReason = "died"
	EndStopped EndReason = "stopped"
	// EndBudgetSpent is for a container whose processes went on after a budget of CPU time was used up.
	EndBudgetSpent EndReason = "budget_spent"
	// EndSuspended is for the container of a kept disk whose main program has stopped.
	EndSuspended EndReason = "suspended"
	// EndPaused is for the container of a kept disk whose owner has paused it.
	EndPaused EndReason = "paused"
	// EndPrincipalSuspended keeps a disk, and EndDeletedByAdmin removes it.
	EndPrincipalSuspended EndReason = client.CodeSuspended
	EndDeletedByAdmin     EndReason = "deleted_by_admin"
	// The gateway ends a container for these three; see [runner.EndCause].
	EndUnresponsive  = EndReason(runner.EndUnresponsive)
	EndProtocolError = EndReason(runner.EndProtocolError)
	EndEvicted       = EndReason(runner.EndEvicted)
	// EndLost is reported by other replicas, which record the outcome as unknown.
	EndLost EndReason = "lost"
)

func (r EndReason) Error() string {
	return map[EndReason]string{
		EndDeleted: "it was deleted", EndExpired: "it reached its ttl", EndIdle: "it was idle for too long",
		EndRevoked: "its token was revoked or expired", EndDied: "its container died", EndStopped: "the gateway stopped",
		EndSuspended:          "its main program had stopped",
		EndPaused:             "it was paused",
		EndBudgetSpent:        "its processes went on after a budget of CPU time was used up",
		EndPrincipalSuspended: "its owner was suspended",
		EndDeletedByAdmin:     "an admin deleted it",
		EndLost:               "the replica that ran it was lost",
		EndUnresponsive:       "it stopped answering the gateway, which removed it",
		EndProtocolError:      "its supervisor broke the protocol, and the gateway removed it",
		EndEvicted:            "its node was lost, or its network was no longer known to be closed",
	}[r]
}

// removesDisk reports whether a container that ends for this reason takes its kept disk with it.
func (r EndReason) removesDisk() bool {
	return r == EndDeleted || r == EndDeletedByAdmin || r == EndExpired
}

// fromBackend reports whether the back end ended the container. Its programs' results then say why.
func (r EndReason) fromBackend() bool {
	return r == EndDied || r == EndUnresponsive || r == EndProtocolError || r == EndEvicted
}

// Problem is the response to a request in a sandbox that has ended.
func (r EndReason) Problem() *problem.Error {
	return problem.New(http.StatusGone, "sandbox_ended", "the sandbox has ended, because %v; create another", r)
}
