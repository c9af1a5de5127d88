// Package values stores, restores, copies and weighs cached values, so that the
// loader, L1 and L2 give equal values and no caller can edit another's.
//
// A type is examined once, and the result is its plan: a graph with one node
// for each type that it is made of (plan.go, planner.go). Every job is a walk over the plan
// and a value's memory, side by side:
//
//	encode.go, decode.go  the default codec
//	intake.go             the careful copy, which any value survives
//	clone.go              the fast copy of a value that is known to be a tree
//	compare.go            the check that a round trip changed nothing
//	size.go               the weight of a value in L1
//
// In all of them, a pointer p that comes with a node n points to a value of
// n's type. Memory is always allocated with its real type and written through
// typed pointers, so the garbage collector sees every reference.
package values
