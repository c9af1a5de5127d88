// Package otelcache traces the caches of a [layered.Group] with OpenTelemetry.
//
// A read that leaves L1 gets a span under its caller's. A call of a loader gets one
// under the read that began it, linked to the other reads that shared it, and the
// loader's own spans fall under that. A hit in L1 has no span.
package otelcache

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"example.com/layercache/layered"
)

// Options configures an observer. The zero value is ready to use.
type Options struct {
	// TracerProvider makes the spans. The default is the global one.
	TracerProvider trace.TracerProvider

	// Keys puts the key in the span of a read or load of one key. It also adds the
	// messages of errors, which often name keys. By default both stay out.
	Keys bool
}

// New returns an observer for [layered.GroupOptions].
func New(opts Options) layered.Observer {
	if opts.TracerProvider == nil {
		opts.TracerProvider = otel.GetTracerProvider()
	}
	return &observer{opts.TracerProvider.Tracer("example.com/layercache/contrib/otelcache"), opts.Keys}
}

type observer struct {
	tracer trace.Tracer
	keys   bool
}

// A read and a load each hold a span and no context, which may be reused once the caller has returned.
type (
	read struct {
		observer *observer
		span     trace.Span
	}
	load struct {
		observer *observer
		span     trace.Span
		starter  layered.ReadObserver
	}
)

func (o *observer) StartRead(ctx context.Context, e layered.Event) layered.ReadObserver {
	_, span := o.start(ctx, "cache.read ", e)
	return &read{o, span}
}

func (o *observer) StartLoad(ctx context.Context, e layered.Event, starter layered.ReadObserver) (context.Context, layered.LoadObserver) {
	if r, ok := starter.(*read); ok {
		ctx = trace.ContextWithSpan(ctx, r.span)
	}
	ctx, span := o.start(ctx, "cache.load ", e)
	return ctx, &load{o, span, starter}
}

func (o *observer) start(ctx context.Context, operation string, e layered.Event) (context.Context, trace.Span) {
	attributes := append(make([]attribute.KeyValue, 0, 4),
		attribute.String("layercache.cache", e.Cache), attribute.Int("layercache.keys", e.Keys))
	if e.Refresh {
		attributes = append(attributes, attribute.Bool("layercache.refresh", true))
	}
	if o.keys && e.Keys == 1 {
		attributes = append(attributes, attribute.String("layercache.key", exportable(e.Key)))
	}
	return o.tracer.Start(ctx, operation+e.Cache, trace.WithAttributes(attributes...))
}

func (r *read) End(outcomes layered.ReadStats, err error) {
	if r.span.IsRecording() {
		r.span.SetAttributes(describe(outcomes)...)
	}
	r.observer.end(r.span, err)
}

// End links both ways, since each reader may be in a trace of its own.
func (l *load) End(readers []layered.ReadObserver, err error) {
	if l.span.IsRecording() {
		l.span.SetAttributes(attribute.Int("layercache.readers", len(readers)))
		for _, reader := range readers {
			if r, ok := reader.(*read); ok && reader != l.starter && r.span.IsRecording() {
				l.span.AddLink(trace.Link{SpanContext: r.span.SpanContext()})
				r.span.AddLink(trace.Link{SpanContext: l.span.SpanContext()})
			}
		}
	}
	l.observer.end(l.span, err)
}

func (o *observer) end(span trace.Span, err error) {
	if err != nil && span.IsRecording() {
		kind := kindOf(err)
		message := kind
		if o.keys {
			message = exportable(err.Error())
		}
		span.SetAttributes(attribute.String("error.type", kind))
		span.SetStatus(codes.Error, message)
	}
	span.End()
}

// exportable returns text as valid UTF-8, without which an OTLP exporter loses its whole batch.
func exportable(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// describe names the outcome that all of a read's keys had. If they differ, it counts each.
func describe(s layered.ReadStats) []attribute.KeyValue {
	const key = "layercache.outcome"
	type outcome struct {
		name string
		keys uint64
	}
	all := [...]outcome{
		{"l1", s.L1}, {"l2", s.L2}, {"loaded", s.Loaded}, {"coalesced", s.Coalesced}, {"absent", s.Absent},
		{"rejected", s.Rejected}, {"stale", s.Stale}, {"missed", s.Missed}, {"failed", s.Failed},
	}
	had := slices.DeleteFunc(all[:], func(o outcome) bool { return o.keys == 0 })
	if len(had) == 1 {
		return []attribute.KeyValue{attribute.String(key, had[0].name)}
	}
	attributes := []attribute.KeyValue{attribute.String(key, "mixed")}
	for _, o := range had {
		attributes = append(attributes, attribute.Int64("layercache.keys."+o.name, int64(o.keys)))
	}
	return attributes
}

// kindOf returns an error's type, in words that hold nothing of its message.
func kindOf(err error) string {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, layered.ErrOverloaded):
		return "overloaded"
	case errors.Is(err, layered.ErrClosed):
		return "closed"
	}
	return "_OTHER" // OpenTelemetry's word for the rest
}
