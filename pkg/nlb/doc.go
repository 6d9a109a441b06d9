// Package nlb is the core that every back end shares. It turns a Service into
// a [Spec], asks a [Backend] for the [Plan] that makes the Spec true, and
// applies that plan as far as its owner has consented.
//
// It knows no cloud SDK and no API client.
package nlb
