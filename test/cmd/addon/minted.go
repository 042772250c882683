package main

import (
	"encoding/json"
	"net/http"
	"time"

	"issuer-migrate/test/lab/workload"
)

// renewal is 80 % of a minted token's hour.
const renewal = 48 * time.Minute

// loop is one of the cloud controller's loops. It calls with a token of its own account that belongs to no pod,
// and keeps that until it is due for renewal or is rejected.
type loop struct {
	account string
	token   string
	minted  time.Time
}

func (l *loop) call(api *workload.API, podToken string) error {
	if l.token == "" || time.Since(l.minted) > renewal {
		if err := l.mint(api, podToken); err != nil || l.token == "" {
			return err
		}
	}
	own := *api
	own.Name += "/" + l.account
	if own.Ping(l.token) == workload.Rejected {
		l.token = ""
	}
	return nil
}

// mint leaves the token as it is if the API gives none.
func (l *loop) mint(api *workload.API, podToken string) error {
	const accounts = "/api/v1/namespaces/kube-system/serviceaccounts"
	if _, account := api.Do(http.MethodGet, accounts+"/"+l.account, podToken, nil); account == nil {
		api.Do(http.MethodPost, accounts, podToken, []byte(`{"metadata": {"name": "`+l.account+`"}}`))
	}
	_, answer := api.Do(http.MethodPost, accounts+"/"+l.account+"/token", podToken, []byte(`{"spec": {"expirationSeconds": 3600}}`))
	if answer == nil {
		return nil
	}
	var request struct{ Status struct{ Token string } }
	err := json.Unmarshal(answer, &request)
	l.token, l.minted = request.Status.Token, time.Now()
	return err
}
