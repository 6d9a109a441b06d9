module example.com/minimal

go 1.26.8

require github.com/mooring-nlb/mooring v0.0.0

// Mooring is not published, so this points at a checkout.
replace github.com/mooring-nlb/mooring => ../../../..
