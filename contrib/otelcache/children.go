package otelcache

import (
	"context"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// ChildrenOnly returns a provider that makes a span only under another, and never begins
// a trace. Give it to redisotel to leave out a store's calls. Those are made for many
// callers at once or for none, so each would be a trace of its own, with keys and values in it.
func ChildrenOnly(provider trace.TracerProvider) trace.TracerProvider { return childProvider{provider} }

type childProvider struct{ trace.TracerProvider }

func (p childProvider) Tracer(name string, opts ...trace.TracerOption) trace.Tracer {
	return childTracer{p.TracerProvider.Tracer(name, opts...)}
}

type childTracer struct{ trace.Tracer }

func (t childTracer) Start(ctx context.Context, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ctx, noop.Span{}
	}
	return t.Tracer.Start(ctx, name, opts...)
}
