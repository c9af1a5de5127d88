package main

import (
	"context"
	_ "embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"
	"gorm.io/gorm"

	"example.com/layercache/contrib/gincache"
	"example.com/layercache/httpcache"
	"example.com/layercache/layered"
)

// A Post is an article. Deleting it deletes its comments, in the database.
type Post struct {
	ID       int64     `form:"-"`
	Title    string    `form:"title" binding:"required,max=200"`
	Body     string    `form:"body" binding:"max=20000"`
	Comments []Comment `form:"-" gorm:"constraint:OnDelete:CASCADE"`
}

// A Comment is a reader's answer to a post.
type Comment struct {
	ID     int64  `form:"-"`
	PostID int64  `form:"-" gorm:"index"`
	Body   string `form:"body" binding:"required,max=2000"`
}

// A blog caches rows, lists and pages, and has no code that invalidates any of them.
type blog struct {
	db       *gorm.DB
	posts    *layered.Cache[int64, Post]
	comments *layered.Cache[int64, []Comment] // by post
}

// newBlog returns the blog's routes. Its caches close with group.
func newBlog(db *gorm.DB, group *layered.Group) (http.Handler, error) {
	posts, err := layered.New(layered.Options[int64, Post]{
		Name: "posts", TTL: time.Hour, Group: group,
		Load: func(ctx context.Context, id int64) (post Post, err error) {
			err = db.WithContext(ctx).Take(&post, id).Error
			if errors.Is(err, gorm.ErrRecordNotFound) {
				err = layered.ErrNotFound
			}
			return post, err
		},
	})
	if err != nil {
		return nil, err
	}
	comments, err := layered.New(layered.Options[int64, []Comment]{
		Name: "comments", TTL: time.Hour, Group: group,
		Load: func(ctx context.Context, post int64) ([]Comment, error) {
			return gorm.G[Comment](db).Where("post_id = ?", post).Order("id").Find(ctx)
		},
	})
	if err != nil {
		return nil, err
	}
	pages, err := httpcache.New(httpcache.Options{Name: "pages", Group: group})
	if err != nil {
		return nil, err
	}
	b := &blog{db: db, posts: posts, comments: comments}

	router := gin.New()
	router.Use(gin.Recovery())
	router.SetHTMLTemplate(templates)
	cached := router.Group("/", gincache.Middleware(pages))
	cached.GET("/", b.showIndex)
	cached.GET("/posts/:id", withID(b.showPost))
	router.POST("/posts", b.createPost)
	router.POST("/posts/:id", withID(b.editPost))
	router.POST("/posts/:id/delete", withID(b.deletePost))
	router.POST("/posts/:id/comments", withID(b.addComment))
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(router, 1<<20)), nil
}

// showIndex queries the database itself. The request's context makes the page depend on what it reads.
func (b *blog) showIndex(c *gin.Context) {
	posts, err := gorm.G[Post](b.db).Select("id", "title").Order("id DESC").Limit(50).Find(c.Request.Context())
	show(c, "index", posts, err)
}

// showPost builds its page from a cached row and a cached list.
func (b *blog) showPost(c *gin.Context, id int64) {
	post, err := b.posts.Get(c.Request.Context(), id)
	if err == nil {
		post.Comments, err = b.comments.Get(c.Request.Context(), id)
	}
	show(c, "post", post, err)
}

func (b *blog) createPost(c *gin.Context) {
	var post Post
	if bind(c, &post) {
		err := gorm.G[Post](b.db).Create(c.Request.Context(), &post)
		redirect(c, pathOf(post.ID), err)
	}
}

func (b *blog) editPost(c *gin.Context, id int64) {
	var post Post
	if bind(c, &post) {
		_, err := gorm.G[Post](b.db).Where("id = ?", id).Select("title", "body").Updates(c.Request.Context(), post)
		redirect(c, pathOf(id), err)
	}
}

func (b *blog) deletePost(c *gin.Context, id int64) {
	_, err := gorm.G[Post](b.db).Where("id = ?", id).Delete(c.Request.Context())
	redirect(c, "/", err)
}

func (b *blog) addComment(c *gin.Context, id int64) {
	comment := Comment{PostID: id}
	if bind(c, &comment) {
		redirect(c, pathOf(id), gorm.G[Comment](b.db).Create(c.Request.Context(), &comment))
	}
}

func pathOf(post int64) string { return "/posts/" + strconv.FormatInt(post, 10) }

func withID(handle func(*gin.Context, int64)) gin.HandlerFunc {
	return func(c *gin.Context) {
		if id, err := strconv.ParseInt(c.Param("id"), 10, 64); err != nil {
			fail(c, layered.ErrNotFound)
		} else {
			handle(c, id)
		}
	}
}

func bind[T Post | Comment](c *gin.Context, form *T) bool {
	err := c.ShouldBindWith(form, binding.FormPost)
	if err != nil {
		c.String(http.StatusBadRequest, "%v\n", err)
	}
	return err == nil
}

func show[T any](c *gin.Context, page string, data T, err error) {
	if err != nil {
		fail(c, err)
		return
	}
	c.Header("CDN-Cache-Control", "max-age=3600")
	c.Header("Cache-Control", "no-cache") // browsers ask each time, since nothing can invalidate them
	c.HTML(http.StatusOK, page, data)
}

func redirect(c *gin.Context, path string, err error) {
	if err != nil {
		fail(c, err)
		return
	}
	c.Redirect(http.StatusSeeOther, path)
}

func fail(c *gin.Context, err error) {
	if errors.Is(err, layered.ErrNotFound) || errors.Is(err, gorm.ErrForeignKeyViolated) {
		c.String(http.StatusNotFound, "There is no such post.\n")
		return
	}
	slog.Error("blog: a request failed", "route", c.FullPath(), "error", err)
	c.String(http.StatusInternalServerError, "Something went wrong.\n")
}

//go:embed pages.html
var pagesHTML string

var templates = template.Must(template.New("").Parse(pagesHTML))
