package policies

import (
	"context"
	"fmt"
	"reflect"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/sallyport-dev/sallyport/policies/content"
)

// Evaluate decides a request. It chooses the profile, builds in.Spec from the two, and
// evaluates the rules. Afterwards in is exactly what Rego saw, so storing it and
// calling Evaluate on it again repeats the decision. With an error it returns a
// verdict that denies under [RuleError]. After [ErrOverloaded] that verdict says
// nothing about the request, which may be tried again.
func (r *Revision) Evaluate(ctx context.Context, in *Input) (Verdict, error) {
	return r.EvaluateWithTracer(ctx, in, nil)
}

// EvaluateWithTracer is [Revision.Evaluate], and reports each step to tracer. With a tracer no rule is cached.
func (r *Revision) EvaluateWithTracer(ctx context.Context, in *Input, tracer topdown.QueryTracer) (Verdict, error) {
	in.Profile = ""
	in.fillEmpty()
	if r.contentReads.Any && in.Content == nil {
		r.ReadContent(in, content.Sent{})
	}
	verdict, err := r.profileAndDecide(ctx, in, tracer)
	if err == nil {
		return verdict, nil
	}
	return Verdict{
		Profile: in.Profile,
		Violations: []Violation{{
			Rule:    RuleError,
			Message: "the policy could not be evaluated, so the request is denied",
			Hint:    "give the operator the decision id",
		}},
		Warnings: []Violation{}, Exceptions: []Exception{}, Fix: []PatchOp{},
	}, fmt.Errorf("evaluating the policy: %w", err)
}

func (r *Revision) profileAndDecide(ctx context.Context, in *Input, tracer topdown.QueryTracer) (verdict Verdict, err error) {
	// Converting the attestations is done first, so that it does not count against the rules' CPU time.
	attestations, err := r.attestations.convert(in.Image.Attestations)
	if err != nil {
		return verdict, err
	}
	s, err := r.engine.begin(ctx)
	if err != nil {
		return verdict, err
	}
	defer s.end()
	s.tracer = tracer

	// The spec and the profile are not known yet, and the attestations are converted already.
	input := r.codec.encodeStruct(reflect.ValueOf(in).Elem(), "spec", "profile", "image", "content")
	image := r.codec.encodeStruct(reflect.ValueOf(in.Image), "attestations")
	image.Insert(ast.InternedTerm("attestations"), attestations)
	input.Insert(ast.InternedTerm("image"), ast.NewTerm(image))
	var chosen profile
	if err := r.query(s, s.profile, input, &chosen); err != nil {
		return verdict, err
	}
	chosen.apply(in)
	if in.Request.Program.StdinStreamed {
		// Applying the profile has set the request's stdin_bytes.
		input.Insert(ast.InternedTerm("request"), r.codec.encode(reflect.ValueOf(&in.Request)))
	}
	if in.Content = content.WithUnknownSize(in.Content, chosen.Limits.TransferBytes); r.contentReads.Any {
		input.Insert(ast.InternedTerm("content"), r.codec.encode(reflect.ValueOf(in.Content)))
	}
	input.Insert(ast.InternedTerm("spec"), r.codec.encode(reflect.ValueOf(&in.Spec)))
	input.Insert(ast.InternedTerm("profile"), ast.InternedTerm(in.Profile))
	err = r.query(s, s.decision, input, &verdict)
	denyUnchecked(r.gaps, in, &verdict)
	return verdict, err
}

// query evaluates an entry point, and decodes its value into answer.
func (r *Revision) query(s *session, entry entryPoint, input ast.Value, answer any) error {
	value, err := s.evaluate(entry, input)
	if err != nil {
		return err
	}
	if err := r.codec.decode(value, reflect.ValueOf(answer).Elem()); err != nil {
		return fmt.Errorf("%s has the wrong shape: %w", entry.name, err)
	}
	return nil
}
